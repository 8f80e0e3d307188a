"""The experts of the default pool that are not KFC models."""

from consensio.experts._boosting import BoostingClassifier, BoostingRegressor
from consensio.experts._forest import ForestClassifier, ForestRegressor
from consensio.experts._linear import LinearClassifier, LinearRegressor
from consensio.experts._neighbors import NeighborsClassifier, NeighborsRegressor
