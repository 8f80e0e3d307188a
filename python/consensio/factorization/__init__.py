"""Low-rank models of tables with gaps and with a confidence for each cell."""

from consensio.factorization._cells import Cells, SparseCells, rebuild
from consensio.factorization._factor_analysis import FactorModel, analyse_factors
from consensio.factorization._input import check_confidence, read_cells
from consensio.factorization._logistic import Expansion, Labels, Penalty, newton, probabilities_of
from consensio.factorization._mixing import contrasts, expand_mixing, fit_mixing, mix
from consensio.factorization._start import choose_rank, with_fixed_signs
from consensio.factorization._supervised import BlockDescent, Problem, Solution, run_sweeps
from consensio.factorization._weighted_als import WeightedALS

__all__ = ["WeightedALS"]
