# The page's files become C string literals. An escaped "?" cannot start a trigraph.
asset_types = {
  'html': 'text/html',
  'css': 'text/css',
  'js': 'text/javascript',
  'svg': 'image/svg+xml',
}
assets = []
foreach name : [
  'index.html',
  'icon.svg',
  'style.css',
  'api.js',
  'app.js',
  'dom.js',
  'filters.js',
  'flame.js',
  'format.js',
  'state.js',
  'timeline.js',
  'tree.js',
  'view-annotate.js',
  'view-flame.js',
  'view-functions.js',
  'view-hardware.js',
]
  text = import('fs').read('assets' / name).replace('\\', '\\\\').replace('"', '\\"')
  assets += '{ "/@0@", "@1@; charset=utf-8", "@2@" }'.format(
    name == 'index.html' ? '' : name,
    asset_types[name.split('.')[1]],
    text.replace('?', '\\?').replace('\n', '\\n'),
  )
endforeach
configure_file(output: 'assets.h', configuration: {'ASSETS': ', '.join(assets)})

web_sources = files('address.c', 'flame.c', 'routes.c', 'server.c', 'worker.c')
web_dep = declare_dependency(
  include_directories: include_directories('.'),
  dependencies: dependency('libmicrohttpd').partial_dependency(compile_args: true),
)
