version: "2"
run:
  build-tags: [real, chaos]
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    lll:
      line-length: 120
    # The layout that docs/contributing/contributing.md describes.
    depguard:
      rules:
        # Kubernetes does not support the use of its main module as a library.
        everything:
          files: ["$all"]
          deny:
            - pkg: k8s.io/kubernetes
        # The product does not import its tests.
        product:
          files: ["$all", "!${config-path}/test/**", "!$test"]
          deny:
            - pkg: moorage.dev/moorage/test
        # A command imports no other command.
        commands:
          list-mode: lax
          files: ["${config-path}/cmd/moorage/cli/*/**", "!$test"]
          allow: [moorage.dev/moorage/cmd/moorage/cli/internal]
          deny:
            - pkg: moorage.dev/moorage/cmd/moorage/cli
        # The components talk only through the Kubernetes API.
        components:
          list-mode: lax
          files: ["${config-path}/webhook/**", "${config-path}/extender/**", "${config-path}/certs/**"]
          allow: [moorage.dev/moorage/webhook/internal]
          deny:
            - pkg: moorage.dev/moorage/cmd
            - pkg: moorage.dev/moorage/reconciler
            - pkg: moorage.dev/moorage/extender
            - pkg: moorage.dev/moorage/webhook
        # The reconciler imports no command and no other component.
        reconciler:
          files: ["${config-path}/reconciler/**"]
          deny:
            - pkg: moorage.dev/moorage/cmd
            - pkg: moorage.dev/moorage/webhook
            - pkg: moorage.dev/moorage/extender
            - pkg: moorage.dev/moorage/certs
        # What is shared imports none of its users.
        internal:
          files: ["${config-path}/internal/**"]
          deny:
            - pkg: moorage.dev/moorage/cmd
            - pkg: moorage.dev/moorage/webhook
            - pkg: moorage.dev/moorage/extender
            - pkg: moorage.dev/moorage/certs
            - pkg: moorage.dev/moorage/reconciler
        # The engine knows no duty and no stored format.
        engine:
          files: ["${config-path}/internal/engine/**"]
          deny:
            - pkg: moorage.dev/moorage/internal/config
            - pkg: moorage.dev/moorage/internal/records
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [moorage.dev/moorage]
