fleet_needs = [
  export_dep,
  dependency('libcurl').partial_dependency(compile_args: true),
  dependency('zlib'),
]
fleet_dep = declare_dependency(
  dependencies: fleet_needs,
  link_with: static_library(
    'fleet',
    files(
      'address.c',
      'batch.c',
      'client.c',
      'code.c',
      'columns.c',
      'extent.c',
      'hosts.c',
      'names.c',
      'schema.c',
      'scope.c',
      'setup.c',
      'source.c',
      'spool.c',
      'sums.c',
      'survey.c',
    ),
    dependencies: fleet_needs,
    include_directories: schema_include,
  ),
)
