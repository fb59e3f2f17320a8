# The reference filesystem server, on the directory in WORK. Reads run.
# Creating a directory is allowed. Other changes require approval, except in the scratch directory.
upstreams:
  files:
    command: [npx, -y, "@modelcontextprotocol/server-filesystem@2026.8.31", "${WORK}"]
rules:
  - {name: directories, tools: [create_directory], then: allow}
  - {name: previews, tools: [edit_file], when: "args.?dryRun.orValue(false)", then: allow}
  # A rule sees a path as it was written: it cannot follow a symbolic link.
  - name: scratch
    tools: [write_file, edit_file]
    when: args.path.matches('^scratch/\\w[\\w.-]*$')
    then: allow
  - name: no-git-internals
    tools: [write_file, edit_file]
    when: args.path.matches('(?i)(^|[/\\\\])\\.git([/\\\\]|$)')
    then: deny
