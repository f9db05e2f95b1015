# The manuals quote --help, so the programs must be able to run during the build.
man = get_option('man').require(
  meson.can_run_host_binaries() and get_option('b_sanitize') == 'none',
  error_message: 'the manuals need a native build without sanitizers',
)
scdoc = find_program('scdoc', required: man)
if not scdoc.found()
  subdir_done()
endif

python = find_program('python3')
quoted_pages = files('../configuration.md', '../pmuctl.md', '../push.md', '../recording.md')

foreach name, section : {'pmuctl': '1', 'pmud.conf': '5', 'pmud': '8'}
  manual = name + '.' + section
  expanded = custom_target(
    input: manual + '.scd',
    output: manual + '.expanded',
    command: [python, files('expand.py'), '@INPUT@', pmud, pmuctl],
    depend_files: quoted_pages,
    capture: true,
  )
  custom_target(
    input: expanded,
    output: manual,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + section,
  )
endforeach
