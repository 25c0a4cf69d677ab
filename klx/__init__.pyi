from . import (
    arms as arms,
    contrib as contrib,
    empirical as empirical,
    environments as environments,
    exploration as exploration,
    families as families,
    identification as identification,
    mdp as mdp,
    plots as plots,
    policies as policies,
    questions as questions,
    random as random,
    sensitivity as sensitivity,
    tables as tables,
    theory as theory,
)
from ._errors import InputError as InputError, PrecisionError as PrecisionError
from ._estimate import Estimate as Estimate
from ._pytree import pytree as pytree, setting as setting, static as static
from .checks.conformance import check_environment as check_environment, check_policy as check_policy
from .comparison import Comparison as Comparison, compare as compare
from .engines.exact import exact as exact
from .engines.leaps import leap as leap
from .engines.recorders import Recorder as Recorder
from .engines.result import Result as Result
from .engines.rounds import record as record, simulate as simulate
from .engines.trace import Trace as Trace, trace as trace
from .exploration.formulas import formula as formula
from .identification import identify as identify
from .results.files import load as load
from .sensitivity import expected_regret as expected_regret, tune as tune
from .studies.sweeping import sweep as sweep
from .tails import Tail as Tail, tail as tail
from .unlucky.mean import MeanRegret as MeanRegret, mean_regret as mean_regret

__version__: str
