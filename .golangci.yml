version: "2"
run:
  timeout: 10m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        library: # what an application imports with the hook
          files: ["!**/cmd/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/spf13, desc: only the command line uses cobra}
        engine:
          files: ["**/internal/traffic/engine/*.go", "**/internal/form/bucket/*.go", "!$test"]
          deny:
            - {pkg: github.com/redis/go-redis, desc: the engine serves every door and knows none}
        # The layers, from the bottom up. Each rule keeps one folder out of reach of those below it.
        show:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/show, desc: show lies above this layer (docs/architecture.md)}]
        redis:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/redis, desc: redis lies above this layer (docs/architecture.md)}]
        form:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "**/internal/redis/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/form, desc: form lies above this layer (docs/architecture.md)}]
        find:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "**/internal/redis/**", "**/internal/form/**", "**/internal/traffic/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/find, desc: find lies above this layer (docs/architecture.md)}]
        traffic:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "**/internal/redis/**", "**/internal/form/**", "**/internal/find/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/traffic, desc: traffic lies above this layer (docs/architecture.md)}]
        fix:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "**/internal/redis/**", "**/internal/form/**", "**/internal/find/**", "**/internal/traffic/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/fix, desc: fix lies above this layer (docs/architecture.md)}]
        watch:
          files: ["**/internal/keyname/**", "**/internal/config/**", "**/internal/store/**", "**/internal/show/**", "**/internal/redis/**", "**/internal/form/**", "**/internal/find/**", "**/internal/traffic/**", "**/internal/fix/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/watch, desc: watch lies above this layer (docs/architecture.md)}]
        public:
          files: ["**/internal/**", "!**/internal/demo/**", "!**/internal/test/**", "!$test"]
          deny:
            - {pkg: github.com/keytamer-dev/keytamer$, desc: the public packages lie on top}
            - {pkg: github.com/keytamer-dev/keytamer/metrics, desc: the public packages lie on top}
        test:
          files: ["!**/internal/test/**", "!**/proxytest/**", "!$test"]
          deny: [{pkg: github.com/keytamer-dev/keytamer/internal/test, desc: only tests use it}]
  exclusions:
    rules:
      - linters: [unparam] # a test's helper names the values that matter to its reader
        path: _test\.go$
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)$'
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/keytamer-dev/keytamer]
