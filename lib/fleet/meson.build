fleet_needs = [
  query_dep,
  dependency('libcurl').partial_dependency(compile_args: true),
  dependency('zlib'),
]
fleet_dep = declare_dependency(
  dependencies: fleet_needs,
  link_with: static_library(
    'fleet',
    files(
      'address.c',
      'client.c',
      'columns.c',
      'schema.c',
      'setup.c',
    ),
    dependencies: fleet_needs,
    include_directories: schema_include,
  ),
)
