# GitHub's hosted server, with a fine-grained token in GITHUB_TOKEN.
# Anyone can write an issue, so what the agent reads here is untrusted: after
# such a read, a comment requires approval like any other effect.
upstreams:
  github:
    url: https://api.githubcopilot.com/mcp/
    headers: {Authorization: "Bearer ${GITHUB_TOKEN}"}
    untrusted: true
    tools:
      merge_pull_request: {once: [args.owner, args.repo, args.pullNumber]}
rules:
  - {name: branches, tools: [create_branch], then: allow}
  - {name: comments, tools: [add_issue_comment], when: "!tainted", then: allow}
  - name: no-direct-push
    tools: [create_or_update_file, push_files, delete_file]
    when: args.branch.matches('^(refs/heads/)?(main|master)$')
    then: deny
