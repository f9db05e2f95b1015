unit_tests += {
  'address-space': [files('test-address-space.c'), [process_dep]],
  'exclusion': [files('test-exclusion.c'), [process_dep]],
  'held-files': [files('test-held-files.c'), [process_dep]],
  'labels': [files('test-labels.c'), [process_dep]],
  'mapped-file': [files('test-mapped-file.c'), [process_dep]],
  'process': [files('test-process.c'), [process_dep]],
  'watch': [files('test-watch.c'), [copier_dep]],
}
