"""The section of `train-online`, which offers every online learner."""

from mbrl.config import online, pixels, teams
from mbrl.config.settings import Section

_DETERMINISTIC = (online.SDDPGConfig, online.DDPGConfig, online.TD3Config)
_STOCHASTIC = (online.SACConfig, online.MBPOConfig, online.OnlineAWACConfig, online.PPOConfig)
_OTHER_INPUTS = (pixels.CURLConfig, pixels.RIGConfig, teams.MASACConfig, teams.R2GConfig)

TRAIN_ONLINE: Section[online.OnlineConfig] = Section("train-online", (*_DETERMINISTIC, *_STOCHASTIC, *_OTHER_INPUTS))
