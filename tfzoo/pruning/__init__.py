"""Making models smaller, and counting what is left."""

from tfzoo._lazy import exports

__getattr__, __all__ = exports(
    __name__,
    compression=["compress"],
    counting=["count_encoder", "count_macs", "count_nonzero", "count_params", "count_unpruned"],
    magnitude=["CubicSchedule", "MagnitudePruning"],
    search=["Search", "find_ticket"],
    slimming=["gammas", "slim", "widths"],
    tickets=["Ticket"],
    transfer=["Transfer", "sparsest_within"],
    units=["narrow", "remove_dead_units"],
)
