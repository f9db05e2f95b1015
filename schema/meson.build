# The Nth file takes a store from format N - 1 to format N. They become C string literals.
migrations = []
foreach name : ['001-blocks.sql']
  sql = import('fs').read(name).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  migrations += '"' + sql + '"'
endforeach

configure_file(output: 'migrations.h', configuration: {'MIGRATIONS': ', '.join(migrations)})

fleet_sql = {}
foreach name : ['tables', 'cluster', 'grants']
  sql = import('fs').read('clickhouse' / name + '.sql')
  sql = sql.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  fleet_sql += {'SQL_' + name.to_upper(): '"' + sql + '"'}
endforeach

configure_file(output: 'fleet-sql.h', configuration: fleet_sql)

schema_include = include_directories('.')
