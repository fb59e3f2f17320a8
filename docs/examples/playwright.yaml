# One browser for each host session. Approve its first call with
#   writ approve OP --for 8h --tools 'browser_*'
# or with the key t in `writ approvals --watch`, and further calls need no approval for 8 hours.
upstreams:
  browser:
    command: [npx, -y, "@playwright/mcp@0.0.88", --isolated]
    instance: client
    repeat: run # a second click on the same button is deliberate
    untrusted: true
rules:
  # A standing approval does not override these.
  - {name: no-server-code, tools: [browser_run_code_unsafe], then: deny}
  - {name: no-uploads, tools: [browser_file_upload, browser_drop], then: deny}
