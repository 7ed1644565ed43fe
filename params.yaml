# Settings of the stages in dvc.yaml. null keeps the default, which the comment gives in [brackets].
# Try one with `dvc exp run -S train-offline.seed=1`.
version: 0.2.0  # Change it after upgrading mbrl, so that every stage runs again.
env: Pendulum-v1  # Gymnasium id, such as my_module:MyEnv-v0.

collect:
  env_args: null  # Keyword arguments for the environment.
  sample: null  # Draw a stochastic policy's actions, in place of taking its usual one. [false]
  step_timeout: null  # Seconds after which a reset or step counts as hung. [60.0]
  seed: null  # Fixes all randomness. [0]
  steps: 50000  # Steps to record.
  policy: null  # A policy folder, module:callable, or random. [random]
  noise: null  # Deviation of Gaussian action noise, in half action ranges. [0.0]
  ou_theta: null  # Makes that noise Ornstein-Uhlenbeck, with this pull to zero.
  random_share: null  # Share of the steps that take a uniformly random action. [0.0]
  envs: null  # Copies of the environment in a process. Use 1 for hardware. [32]
  workers: null  # Run episodes in this many local processes.
  scheduler: null  # Run episodes on the Dask cluster at this address.

import:
  observation: null  # A measured column, by name or position from 0; or a sensor's key.
  action: null  # A column that the controller sets.
  context: null  # A disturbance column, such as weather: read, never predicted.
  setpoint: null  # A target column: seen by the reward and the policy only.
  time: null  # The time column, or DATE+TIME for two.
  episode: null  # A column that labels separate runs.
  reward: null  # A column, or a formula such as '-abs(`T in` - T_set)'.
  resample: null  # Resample a table to one row in this many seconds.
  env: null  # The Gymnasium id that the data came from, for bounds and time limit.
  env_args: null  # Keyword arguments for the environment.
  action_bounds: null  # LOW,HIGH for all action columns, or one pair for each in turn.
  discrete: null  # Whether actions are choices. By default, one integer column is.
  ends: null  # What episode ends are: auto, flags (as stored), timeouts or terminations. [auto]
  time_limit: null  # Steps after which an episode timed out.
  keys: null  # Which array holds a field, as in observations=x.
  reward_row: null  # The row of an action's reward: same or next.
  action_scale: null  # real, or unit: clip stored actions to ±1, then map them to the bounds.
  subset: null  # The robomimic mask to read, such as train.
  action_timing: null  # Whether a row's action came after (as usual) or before its measurement.
  step_seconds: null  # Seconds between rows, where no time column says so.
  max_gap: null  # Split a table at steps longer than this many seconds.
  frozen_rows: null  # Leave out stretches with sensors frozen for longer; 0 keeps all.
  sheet: null  # The workbook's sheet.
  decimal: null  # The decimal mark, where the cells leave it in doubt.
  time_format: null  # How dates are spelled, such as '%d/%m/%Y %H:%M'.
  encoding: null  # A text file's encoding, if not UTF-8.
  seed: null  # Fixes all randomness. [0]

fit-dynamics:
  model: null  # One of auto, ensemble, mlp, odenet, odegbm, nodae, priorgbm. [auto]
  members: null  # Models that are simulated side by side.
  hidden: null  # Hidden layer widths, such as [128,128]. Follows the data.
  updates: null  # Gradient steps for each fit. Follows the data.
  batch_size: null  # Follows the data.
  learning_rate: null  # Peak rate, which decays to zero. Follows the width.
  history: null  # Past rows from which hidden state is estimated. Chosen by held-out error.
  rollout: null  # Simulated steps in the loss. Chosen by held-out error.
  holdout: null  # Share of the data held out. Follows the data.
  seed: null  # Fixes all randomness. [0]
  device: null  # auto, cpu, cuda or cuda:N. [auto]
  solver: null  # odenet, odegbm, nodae: euler, midpoint, rk4 or dopri5 (adaptive). [midpoint]
  trees: null  # odegbm, priorgbm: Most LightGBM rounds for the reward. [300]
  latent: null  # nodae: Latent size. Follows the data.
  equation: null  # priorgbm: pendulum, or module:function with your own equation. [pendulum]
  constants: null  # priorgbm: First guesses, such as {gravity: 9.8}.

train-offline:
  algo: null  # One of td3bc, bc, auto, rebrac, iql, cql, awac, mopo, mobile. [td3bc]
  plant: null  # Treat the data as the log of a running process. Follows the data.
  control_period: null  # Plants: logged steps for which an action is held. Follows the settling time.
  move_penalty: null  # Plants: reward lost for moving the actuators across their whole range. Small.
  disturbance: null  # Plants: largest constant input disturbance, as a share of the actuator's range. [0.25]
  preset: null  # paper: the published recipe, with one candidate and no selection.
  updates: null  # Critic updates per candidate. Follows the data.
  hidden: null  # Hidden layer widths, such as [256,256]. Follows the data.
  batch_size: null  # Rows in each update. [256]
  learning_rate: null  # Follows the network's width.
  rate_decay: null  # Take the learning rate to zero along a cosine. [true]
  discount: null  # Follows the episode length.
  tau: null  # Target tracking rate. Follows the number of updates.
  n_step: null  # Logged steps in each value target.
  critic_norm: null  # none, last or layer: what is normalised. [last]
  scale_rewards: null  # Learn from rewards in standard units. [true]
  scale_observations: null  # Standardise each observation column. [true]
  observation_epsilon: null  # Added to each column's deviation before dividing. [0.0]
  select: null  # Rank candidates against cloning inside a dynamics model. [true]
  gradient_updates: null  # Plants: updates of the actors that learn through the model. 300, or updates up to 1,000.
  minutes: null  # Fit the training into this much wall time.
  actor_network: null  # Your torch module as the actor: module:Class, made as Class(inputs, outputs).
  critic_network: null  # The same for each critic.
  actor_loss: null  # Your module:function in place of the algorithm's actor loss.
  critic_loss: null  # The same for the critics: a function of their values and the targets.
  env_args: null  # Keyword arguments for the environment.
  eval_episodes: null  # Episodes in it, for each candidate and each of ten points. [10]
  precision: null  # auto, fp32 or bf16, for hidden layers. [auto]
  compile: null  # auto compiles runs long enough to repay it. [auto]
  seed: null  # Fixes all randomness. [0]
  device: null  # auto, cpu, cuda or cuda:N. [auto]
  alpha: null  # td3bc: Train only this weight of value against cloning.
  alphas: null  # td3bc: The candidates' weights. Follows the data.
  seeds: null  # td3bc: Stacked tries at each candidate, on their own batches. [1]
  target_noise: null  # td3bc, rebrac: Deviation of the noise on target actions. [0.2]
  target_noise_clip: null  # td3bc, rebrac: Limit of that noise. [0.5]
  saturation_penalty: null  # td3bc: Keeps the actor's tanh from saturating. [0.001]
  critic_rate_factor: null  # td3bc: The critics' learning rate over the actor's. [2.0]
  actor_delay: null  # td3bc, rebrac: Critic updates per actor update. [2]
  best_fraction: null  # bc: Clone only the best episodes, up to this share of the steps.
  best_fractions: null  # bc: The candidates' shares. [[1.0]]
  algos: null  # auto: Those that race. [["td3bc","rebrac","iql"]]
  actor_beta: null  # rebrac: Train only this weight of cloning in the actor loss.
  actor_betas: null  # rebrac: The candidates' values of it. [[1.0,0.1,0.02,0.004]]
  critic_beta: null  # rebrac: Weight of cloning in the value target. [0.01]
  beta: null  # iql: Train only this sharpness of the advantage weights.
  betas: null  # iql: The candidates' values of it. [[0.3,1.0,2.0,4.0]]
  expectile: null  # iql: 0.5 values the log as it is; 1, its best actions. [0.7]
  max_weight: null  # iql, awac: Limit of a row's weight in the actor loss.
  scale_advantages: null  # iql, awac: Measure advantages in deviations of the batch, whatever the reward's unit. [true]
  critic_hidden: null  # cql, mopo, mobile: The critics' hidden widths. Follows hidden.
  actor_learning_rate: null  # cql, mopo, mobile: Also the temperature's. Follows learning_rate.
  initial_temperature: null  # cql, mopo, mobile: The entropy's weight at the start. It is then learned. [0.1]
  conservative_weight: null  # cql: Train only this weight of conservatism.
  conservative_weights: null  # cql: The candidates' values of it. [[0.5,0.1,0.02]]
  action_samples: null  # cql: Actions drawn from each of the three proposals. [1]
  orthogonal: null  # cql: Start from orthogonal weights. [false]
  temperature: null  # awac: Train only this λ. The lower, the greedier.
  temperatures: null  # awac: The candidates' λ. [[3.0,1.0,0.3]]
  actor_hidden: null  # awac: The actor's hidden widths. Follows hidden.
  horizon: null  # mopo, mobile: Steps in each model rollout. [5]
  rollout_starts: null  # mopo, mobile: Logged states that start a round. [500]
  rollout_every: null  # mopo, mobile: Updates between rounds of rollouts. [100]
  rollout_rounds: null  # mopo, mobile: Rounds kept. [5]
  real_share: null  # mopo, mobile: Logged share of each batch. [0.5]
  penalty: null  # mopo, mobile: Train only this weight of the model's uncertainty.
  penalties: null  # mopo, mobile: The candidates' values of it. [[5.0,1.5,0.5]]

train-online:
  algo: null  # One of sddpg, ddpg, td3, sac, mbpo, awac, ppo, curl, rig, masac, r2g. [sddpg]
  env_args: null  # Keyword arguments for the environment.
  env_variants: null  # Further arguments that episodes take in turn, such as [{g: 9}, {g: 11}].
  steps: 1000  # Real steps to take, the random ones at the start included.
  preset: null  # paper: the published recipe.
  round_steps: null  # Real steps between bursts of updates.
  hidden: null  # Hidden layer widths, such as [256,256]. Follows the task.
  batch_size: null  # Transitions in each update. 256 for goals.
  learning_rate: null  # Follows the network's width.
  rate_decay: null  # Lower the learning rate over the second half of the updates. [true]
  discount: null  # Follows the time limit.
  normalise_observations: null  # Standardise them by all the steps so far. [true]
  normalise_rewards: null  # Learn values in units near 1. Reported returns stay raw. [true]
  eval_episodes: null  # Noise-free episodes in each test. 10 if a test decides, else 0.
  eval_every: null  # Real steps between tests. Follows steps.
  keep_best: null  # Return the policy that tested best, rather than the last.
  target_return: null  # Stop once a test, and fresh episodes, reach this return.
  keep_policies: null  # Earlier policies to keep in OUT, evenly spaced. [0]
  step_timeout: null  # Seconds after which a reset or step counts as hung. [60.0]
  workers: null  # Run episodes in this many local processes.
  scheduler: null  # Run episodes on the Dask cluster at this address.
  precision: null  # auto, fp32 or bf16, for hidden layers. [fp32]
  compile: null  # auto compiles runs long enough to repay it. [auto]
  seed: null  # Fixes all randomness. [0]
  device: null  # auto, cpu, cuda or cuda:N. [auto]
  warmup_steps: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Random steps before learning. Follows steps and warm starts.
  critic_updates: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Updates with the actor held still. Follows the start.
  offline_updates: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Full updates before the policy acts. Follows the data.
  updates_per_step: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Updates for each later step. Follows the task and steps.
  noise: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, masac, r2g, rig: Exploration, in half action ranges. Follows the algorithm.
  noise_kind: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, masac, r2g, rig: gaussian, or ou for Ornstein-Uhlenbeck, as goals get.
  ou_theta: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: θ, the pull of that noise towards zero. [0.15]
  ou_interval: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Δt, the time that a step takes for it. [1.0]
  tau: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Target tracking rate. 0.05 for goals. [0.02]
  n_step: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Real steps in each value target. 3 for --from, goals and long episodes.
  critic_norm: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: none, last or layer: what is normalised. [last]
  replay_size: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Newest real steps to learn from. [1000000]
  online_share: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Least share of the real rows in a batch that come from this run. [0.5]
  prioritised: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Replay steps with large TD errors more often. [false]
  priority_alpha: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: α: 0 replays evenly, 1 in proportion to the error. [0.6]
  priority_beta: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: β: 1 wholly corrects the bias of that. [0.4]
  continuous_transition: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: Learn from blends of consecutive steps. [false]
  blend_tolerance: null  # sddpg, ddpg, td3, sac, mbpo, awac, curl, rig, masac, r2g: How far a blend may be from a possible step. [0.1]
  hindsight: null  # sddpg, ddpg, td3, sac, mbpo, awac: In a goal environment, also replay steps with goals that were reached. [false]
  hindsight_goals: null  # sddpg, ddpg, td3, sac, mbpo, awac, rig: k: such steps for each one with its own goal.
  actor_network: null  # sddpg, ddpg, td3, sac, mbpo, awac: Your torch module as the actor: module:Class, made as Class(inputs, outputs).
  critic_network: null  # sddpg, ddpg, td3, sac, mbpo, awac: The same for each critic.
  actor_loss: null  # sddpg, ddpg, td3, sac, mbpo, awac: Your module:function in place of the algorithm's actor loss.
  critic_loss: null  # sddpg, ddpg, td3, sac, mbpo, awac: The same for the critics: a function of their values and the targets.
  model: null  # sddpg, mbpo, ddpg, td3, sac: Learn in a simulator too: auto, ensemble, mlp, odenet, odegbm, nodae, priorgbm.
  model_settings: null  # sddpg, ddpg, td3, sac, mbpo: Settings of fit-dynamics, such as {members: 3}.
  model_updates: null  # sddpg, ddpg, td3, sac, mbpo: The simulator's gradient steps at each refit. [300]
  refit_steps: null  # sddpg, ddpg, td3, sac, mbpo: Real steps between refits, or 4% of the data if that is more. [100]
  max_model_error: null  # sddpg, ddpg, td3, sac, mbpo: Held-out error above which nothing is simulated. [0.3]
  simulated_share: null  # sddpg, ddpg, td3, sac, mbpo: Share of each batch that a trusted simulator supplies. 0.3 with --from. [0.9]
  rollouts: null  # sddpg, ddpg, td3, sac, mbpo: Simulated trajectories in each round. [200]
  horizon: null  # sddpg, ddpg, td3, sac, mbpo: Steps in each of them. [20]
  wild_share: null  # sddpg, ddpg, td3, sac, mbpo: Share of them that explore with strong noise. [0.3]
  recombined_share: null  # sddpg, ddpg, td3, sac, mbpo: Share of them that start from parts of two visited states. [0.5]
  rollout_updates: null  # sddpg, ddpg, td3, sac, mbpo: Updates between rounds of rollouts. [200]
  rollout_starts: null  # sddpg, ddpg, td3, sac, mbpo: visited states, or real reset states. [visited]
  simulated_replay_size: null  # sddpg, ddpg, td3, sac, mbpo: Newest simulated steps to learn from. [20000]
  real_updates: null  # sddpg, ddpg, td3, sac, mbpo: First updates that use no simulated steps. [0]
  frozen: null  # sddpg, ddpg, td3, sac, mbpo: Take all real steps at random, fit once, then learn. [false]
  actor_learning_rate: null  # sddpg, ddpg, td3, sac, mbpo, masac, r2g: The same as learning_rate.
  critics: null  # sddpg, ddpg, td3: 1, or 2 to take the lower value. 2 for td3 and --from.
  saturation_penalty: null  # sddpg, ddpg, td3: Keeps actions able to leave their bounds. 0 is plain DDPG. [0.02]
  anchor: null  # sddpg, ddpg, td3: First weight of staying near the --from policy.
  target_noise: null  # td3: Deviation of the noise on target actions. 0.1 for goals. [0.2]
  target_noise_clip: null  # td3: Limit of that noise. [0.5]
  actor_delay: null  # td3: Critic updates per actor update. [2]
  critic_hidden: null  # sac, mbpo, masac, r2g: The critics' hidden widths. Follows hidden.
  initial_temperature: null  # sac, mbpo, curl, masac, r2g: The entropy's weight at the start.
  learn_temperature: null  # sac, mbpo, curl: Tune that weight towards an entropy of −1 for each action. [true]
  temperature: null  # awac, rig: λ, in deviations of the advantage. The lower, the greedier.
  cloning_updates: null  # awac, rig: First updates, which only clone. Follows the data.
  envs: null  # ppo: Copies of the environment that step together. [16]
  epochs: null  # ppo: Shuffled passes over each rollout. [10]
  gae_lambda: null  # ppo: λ of the advantage estimate. [0.95]
  clip: null  # ppo: How far the probability ratio may move from 1. [0.2]
  value_weight: null  # ppo: Weight of the squared value error. [0.5]
  entropy_weight: null  # ppo: Weight of the entropy bonus. [0.005]
  image_size: null  # curl, rig: Images with a longer side are shrunk to this. [24]
  frames: null  # curl, rig: Images that the policy sees. It takes 2 to show speed. [2]
  encoder_channels: null  # curl, rig: Filters in the encoder's first layer. [16]
  keypoints: null  # curl, rig: Places that the encoder finds in an image. [8]
  encoder_updates: null  # curl, rig: The encoder's updates, all in the first half of the run. [1000]
  encoder_batch_size: null  # curl, rig: Images in each of them. [64]
  encoder_learning_rate: null  # curl, rig: The encoder's learning rate at the start.
  crop_margin: null  # curl: How far a crop moves, as a share of the side. [0.06]
  encoder_tau: null  # curl: Tracking rate of the keys' encoder. [0.05]
  latent_size: null  # rig: Dimensions of the VAE's latent space. [4]
  kl_weight: null  # rig: β, the weight of the VAE's KL divergence. [0.1]
  imagined_share: null  # rig: Share of the episodes that pursue an imagined goal. [0.8]
  prior_share: null  # rig: Share of those goals that are imagined. The rest were reached. [0.55]
  latent_tolerance: null  # rig: Reward 0 within this latent distance, else −1.
  entropy_in_target: null  # masac, r2g: Count future entropy in the values, as SAC does. [false]
  critic: null  # masac, r2g: graph, which all agents share, or an mlp for each. [graph]
  adjacency: null  # masac, r2g: Row i weighs the agents that agent i's node hears. All.
  landmarks: null  # masac, r2g: For each landmark node, its columns in an agent's observation, such as [[4,5],[6,7]].
  identify: null  # masac, r2g: Tell the graph which agent each node is. Off suits interchangeable ones. [true]
  other_actions: null  # masac: replay or policy: the actions that each policy is improved against. [replay]
  level: null  # r2g: k: rounds of best responses. 0 uses the others' policies. [1]
  central_entropy: null  # r2g: Give the central actors their agents' entropy bonus. [true]

evaluate:
  env_args: null  # Keyword arguments for the environment.
  sample: null  # Draw a stochastic policy's actions, in place of taking its usual one. [false]
  step_timeout: null  # Seconds after which a reset or step counts as hung. [60.0]
  seed: 1000  # Fixes all randomness. [0]
  episodes: null  # Episodes to average. [100]
  envs: null  # Copies of the environment in a process. Use 1 for hardware. [100]
  workers: null  # Run episodes in this many local processes.
  scheduler: null  # Run episodes on the Dask cluster at this address.
