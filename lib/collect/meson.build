collect_needs = [event_dep, process_dep, unwind_dep]
collect_dep = declare_dependency(
  dependencies: collect_needs,
  link_with: static_library(
    'collect',
    files(
      'batch.c',
      'collector.c',
      'cpu-table.c',
      'fold.c',
      'importer.c',
      'jit-look.c',
      'jit-recorded.c',
      'jit-sites.c',
      'jit.c',
      'locate-data.c',
      'locate.c',
      'meter.c',
      'origin.c',
      'python.c',
      'sampler.c',
      'spans.c',
      'tally.c',
      'trace.c',
      'window.c',
    ),
    dependencies: collect_needs,
  ),
)
