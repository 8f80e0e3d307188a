"""What every estimator needs: a base class, checks, folds, threads and progress bars."""

from consensio._core._blocks import Total, add_up, chunks, total_over
from consensio._core._deadline import Deadline
from consensio._core._delegation import (
    check_libraries,
    class_probabilities,
    fit_accepts,
    fit_arguments,
    seeded_clone,
)
from consensio._core._estimator import FORMAT_VERSION, Estimator, aligned, atomic_fit
from consensio._core._extras import needs_extra
from consensio._core._folds import (
    Split,
    TooFewRowsError,
    average_held_out,
    draw_splits,
    is_fold_count,
    make_folds,
    may_number_rows,
)
from consensio._core._matrix import read_matrix
from consensio._core._memory import check_room
from consensio._core._progress import progress
from consensio._core._splitters import SPLITTERS, SavedSplitter, live_splitter
from consensio._core._threads import one_thread, serial_blas, serial_openmp, thread_count
from consensio._core._validation import (
    Seed,
    Table,
    accuracy,
    as_array,
    as_native,
    as_rows,
    check_choice,
    check_columns,
    check_count,
    check_flag,
    check_fraction,
    check_input_features,
    check_largest_weight,
    check_length,
    check_number,
    check_same_order,
    count_rows,
    distinct_labels,
    draw_seed,
    find_missing,
    frame_labels,
    is_missing,
    read_groups,
    read_labels,
    read_row_weights,
    read_target,
    read_weights,
    rows_counted_from,
    take_rows,
    unmatched_columns,
)
