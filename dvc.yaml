# `dvc repro` runs what is out of date. Settings are in params.yaml.
# --metrics-keys keeps `dvc metrics show` narrow. MLflow and each output folder have all the metrics.
stages:
  collect:
    cmd: >-
      mbrl collect --env ${env} --config params.yaml --out outputs/dataset.h5
      --metrics metrics/dataset.json --metrics-keys episodes,mean_return --plots outputs/plots/dataset
    params: [version, collect]
    outs: [outputs/dataset.h5]
    metrics:
      - metrics/dataset.json: {cache: false}
    plots:
      - outputs/plots/dataset: &series {template: .dvc/series.json, x: x, y: y}

  fit-dynamics:
    cmd: >-
      mbrl fit-dynamics outputs/dataset.h5 --config params.yaml --out outputs/model
      --metrics metrics/fit-dynamics.json --metrics-keys one_step_nmse --plots outputs/plots/fit-dynamics
    deps: [outputs/dataset.h5]
    params: [version, fit-dynamics]
    outs: [outputs/model]
    metrics:
      - metrics/fit-dynamics.json: {cache: false}
    plots:
      - outputs/plots/fit-dynamics: *series

  train-offline:
    cmd: >-
      mbrl train-offline outputs/dataset.h5 --dynamics outputs/model --config params.yaml --out outputs/offline
      --metrics metrics/train-offline.json --metrics-keys algo --plots outputs/plots/train-offline
    deps: [outputs/dataset.h5, outputs/model]
    params: [version, train-offline]
    outs: [outputs/offline]
    metrics:
      - metrics/train-offline.json: {cache: false}
    plots:
      - outputs/plots/train-offline: *series

  evaluate-offline:
    cmd: >-
      mbrl evaluate outputs/offline --env ${env} --config params.yaml
      --metrics metrics/evaluate-offline.json --metrics-keys episodes,mean_return --plots outputs/plots/evaluate-offline
    deps: [outputs/offline]
    params: [version, evaluate]
    metrics:
      - metrics/evaluate-offline.json: {cache: false}
    plots:
      - outputs/plots/evaluate-offline: *series

  train-online:
    cmd: >-
      mbrl train-online --env ${env} --config params.yaml --out outputs/online
      --metrics metrics/train-online.json --metrics-keys episodes --plots outputs/plots/train-online
    params: [version, train-online]
    outs: [outputs/online]
    metrics:
      - metrics/train-online.json: {cache: false}
    plots:
      - outputs/plots/train-online: *series

  evaluate-online:
    cmd: >-
      mbrl evaluate outputs/online --env ${env} --config params.yaml
      --metrics metrics/evaluate-online.json --metrics-keys episodes,mean_return --plots outputs/plots/evaluate-online
    deps: [outputs/online]
    params: [version, evaluate]
    metrics:
      - metrics/evaluate-online.json: {cache: false}
    plots:
      - outputs/plots/evaluate-online: *series
