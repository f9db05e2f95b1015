executable('simulate-fleet', files('host.c', 'main.c'), dependencies: [fleet_dep, cc.find_library('m')])
