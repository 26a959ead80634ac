"""laymap beside its peers. Each topic is a module with `run(scratch) -> Iterator[Row]`."""
