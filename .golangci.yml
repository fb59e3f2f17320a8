version: "2"

run:
  timeout: 20m
  build-tags: [hosts]
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [bodyclose, depguard, errorlint, misspell, revive, unconvert]
  exclusions:
    presets: [std-error-handling] # Close, Flush, Print and the like
    paths: [node_modules]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    depguard:
      # The longest matching prefix wins, so an allow makes an exception to a deny.
      rules:
        product:
          files: ["!$test", "!**/simulation/**", "!**/bus/bustest/**"]
          list-mode: lax
          deny:
            - {pkg: writ/simulation, desc: "the binary and the libraries import no test code"}
        # decide and every package of writ that it may import. The allow list is closed, so the ban on I/O holds transitively.
        no-io:
          files: ["${base-path}/services/decide/**", "${base-path}/services/config/*.go", "${base-path}/projections/*.go", "${base-path}/events/*.go", "${base-path}/events/agenthost/**", "${base-path}/events/canon/**", "${base-path}/events/codec/**", "${base-path}/events/credential/**", "${base-path}/events/fileformat/**", "${base-path}/events/logentry/**", "${base-path}/events/passkey/**", "!$test", "!${base-path}/services/decide/plan/**", "!${base-path}/services/decide/policytest/**"]
          list-mode: lax
          allow: [writ/events$, writ/events/agenthost, writ/events/canon, writ/events/codec, writ/events/credential, writ/events/fileformat, writ/events/logentry, writ/events/passkey, writ/projections$, writ/services/config$, writ/services/decide, net/netip, net/url]
          deny:
            - {pkg: writ/, desc: &no-io "the decision core links no I/O"}
            - {pkg: writ/services/decide/plan, desc: *no-io}
            - {pkg: writ/services/decide/policytest, desc: *no-io}
            - {pkg: os, desc: *no-io}
            - {pkg: net, desc: *no-io}
            - {pkg: github.com/nats-io, desc: *no-io}
            - {pkg: github.com/cockroachdb/pebble, desc: *no-io}
        decide-tools:
          files: ["${base-path}/services/decide/plan/**", "${base-path}/services/decide/policytest/**", "!$test"]
          list-mode: lax
          allow: [writ/events, writ/projections$, writ/services/config$, writ/services/decide]
          deny:
            - {pkg: writ/, desc: "the plan compiler and the policy tester depend only on the decision core"}
        events:
          files: ["${base-path}/events/**", "!$test"]
          list-mode: lax
          allow: [writ/events]
          deny:
            - {pkg: writ/, desc: "events depends on no other package of writ"}
            - {pkg: github.com/nats-io/nats.go, desc: "events does not use the bus"}
        projections:
          files: ["${base-path}/projections/**", "!$test"]
          list-mode: lax
          allow: [writ/events, writ/projections]
          deny:
            - {pkg: writ/, desc: "projections depend only on events"}
        bus:
          files: ["${base-path}/bus/**", "!$test", "!**/bus/bustest/**"]
          list-mode: lax
          allow: [writ/events, writ/bus]
          deny:
            - {pkg: writ/, desc: "the bus depends on no service"}
        # The public libraries and every package of writ that they may import.
        public-libraries:
          files: ["${base-path}/bus/client/**", "${base-path}/bus/retry/**", "${base-path}/services/owner/**", "${base-path}/services/keyset/**", "${base-path}/events/*.go", "${base-path}/events/api/**", "${base-path}/events/canon/**", "${base-path}/events/credential/**", "!$test"]
          list-mode: lax
          allow: [writ/bus/client, writ/bus/retry, writ/events$, writ/events/api, writ/events/canon, writ/events/credential, writ/services/keyset, writ/services/owner]
          deny:
            - {pkg: writ/, desc: "the Go client and the owner kit link no server code, log entry format, keyring or sealing"}
            - {pkg: github.com/nats-io/nats-server, desc: "the Go client and the owner kit link no NATS server"}
        backend-services:
          files: ["${base-path}/services/audit/**", "${base-path}/services/identity/**", "${base-path}/services/notify/**", "${base-path}/services/policy/**", "${base-path}/services/policyclient/**", "!$test"]
          list-mode: lax
          allow: [writ/services/config, writ/services/decide, writ/services/policyclient, writ/services/ratelimit, writ/services/keyset]
          deny: &other-services
            - {pkg: writ/services/, desc: "services communicate only over the bus"}
        offboarding:
          files: ["${base-path}/services/offboarding/**", "!$test"]
          list-mode: lax
          allow: [writ/services/identity$]
          deny: *other-services
        executor:
          files: ["${base-path}/services/executor/**", "!$test"]
          list-mode: lax
          allow: [writ/services/config, writ/services/decide, writ/services/policyclient, writ/services/ratelimit, writ/services/executor]
          deny: *other-services
        protocol-services:
          files: ["${base-path}/services/busapi/**", "${base-path}/services/console/**", "${base-path}/services/gateway/**", "${base-path}/services/ingress/**", "${base-path}/services/planner/**", "!$test"]
          list-mode: lax
          allow: [writ/services/config, writ/services/decide, writ/services/policyclient, writ/services/ratelimit, writ/services/ingress, writ/services/console/render, writ/services/console/provenance, writ/services/console/authserver]
          deny: *other-services
        test-support:
          files: ["${base-path}/simulation/testutil/**", "${base-path}/simulation/toolservers/**"]
          list-mode: lax
          deny:
            - {pkg: writ/simulation/tests, desc: "test support does not depend on test suites"}
            - {pkg: writ/simulation/bench, desc: "test support does not depend on benchmarks"}

formatters:
  enable: [gofmt]
  exclusions:
    paths: [node_modules]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
