prefix = get_option('prefix')
units = {'pmud-push.timer': files('pmud-push.timer')}
foreach name : ['pmud.service', 'pmud-push.service']
  units += {
    name: configure_file(
      input: name + '.in',
      output: name,
      configuration: {'bindir': prefix / get_option('bindir')},
    ),
  }
endforeach

if prefix in ['/usr', '/usr/local']
  foreach name, unit : units
    install_data(unit, install_dir: 'lib/systemd/system')
  endforeach
  install_data('pmud.sysusers', rename: 'pmud.conf', install_dir: 'lib/sysusers.d')
else
  # systemd searches no other prefix.
  foreach name, unit : units
    meson.add_install_script(install_outside, 'replace', unit, '/usr/local/lib/systemd/system' / name)
  endforeach
  meson.add_install_script(install_outside, 'replace', files('pmud.sysusers'), '/usr/local/lib/sysusers.d/pmud.conf')
endif
