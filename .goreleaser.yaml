# "make release" builds all of this into dist/. What is generated on the way goes to build/.
version: 2
project_name: keytamer

env:
  - CGO_ENABLED=0

before:
  hooks:
    - scripts/write-completions build/completions

# A clean checkout of a tag is that version. Anything else sorts after the last tag, by the time of its commit.
snapshot:
  version_template: >-
    {{ if eq .Summary .Tag }}{{ .Version }}{{ else }}{{ incpatch .Version }}-dev.{{ .CommitTimestamp }}.g{{ .ShortCommit }}{{ end }}

builds:
  - main: ./cmd/keytamer
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      post: go run -trimpath ./packaging/notices {{ .Os }}/{{ .Arch }} build/{{ .Os }}_{{ .Arch }}/THIRD-PARTY-LICENSES.txt

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    wrap_in_directory: true
    builds_info: &root {owner: root, group: root}
    files:
      - {src: LICENSE, info: *root}
      - {src: "build/{{ .Os }}_{{ .Arch }}/THIRD-PARTY-LICENSES.txt", strip_parent: true, info: *root}
      - {src: "*.md", info: *root}
      - {src: docs, info: *root}
      - {src: "examples/*.*", info: *root}
      - {src: examples/monitoring, info: *root}
      - src: 'build/completions/{{ if eq .Os "windows" }}*.ps1{{ else }}{*.bash,_*,*.fish}{{ end }}'
        dst: completions
        strip_parent: true
        info: *root

nfpms:
  - formats: [deb]
    maintainer: The keytamer authors <maintainers@keytamer.invalid> # dpkg wants an address, and the project has none
    homepage: https://github.com/keytamer-dev/keytamer
    section: database
    priority: optional
    description: |-
      find, split and shield the big and hot keys of Redis or Valkey
      keytamer finds big and hot keys, splits them under live traffic without
      losing a write, shields hot ones and prevents new ones. This package holds
      the command, and systemd units for its patrol service and its proxy.
      Neither is enabled or started.
    dependencies: [passwd]
    recommends: [ca-certificates]
    mtime: "{{ .CommitDate }}"
    umask: 0o022
    contents:
      - {src: packaging/deb/keytamer.yaml, dst: /etc/keytamer/keytamer.yaml, type: config}
      - {src: packaging/systemd/*.service, dst: /lib/systemd/system/}
      - {src: packaging/systemd/sandbox.conf, dst: /lib/systemd/system/keytamer-serve.service.d/10-sandbox.conf}
      - {src: packaging/systemd/sandbox.conf, dst: /lib/systemd/system/keytamer-proxy@.service.d/10-sandbox.conf}
      - {src: build/completions/keytamer.bash, dst: /usr/share/bash-completion/completions/keytamer}
      - {src: build/completions/_keytamer, dst: /usr/share/zsh/vendor-completions/}
      - {src: build/completions/keytamer.fish, dst: /usr/share/fish/vendor_completions.d/}
      - {src: LICENSE, dst: /usr/share/doc/keytamer/copyright}
      - {src: "build/linux_{{ .Arch }}/THIRD-PARTY-LICENSES.txt", dst: /usr/share/doc/keytamer/}
      - {src: "*.md", dst: /usr/share/doc/keytamer/}
      - {src: docs, dst: /usr/share/doc/keytamer/docs}
      - {src: "examples/*.*", dst: /usr/share/doc/keytamer/examples/}
      - {src: examples/monitoring, dst: /usr/share/doc/keytamer/examples/monitoring}
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
    deb:
      lintian_overrides: [statically-linked-binary, no-changelog, no-manual-page] # there are CHANGELOG.md and --help

checksum:
  name_template: SHA256SUMS

changelog:
  disable: true # CHANGELOG.md is written for users
