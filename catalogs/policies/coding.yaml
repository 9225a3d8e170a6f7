# An example for `refraction hook`, which serves Claude Code, Codex and Gemini CLI. Copy it, and keep what you want.
# A pattern on a shell command is a guard rail and not a sandbox: a script, an alias or a variable gets round it.
rules:
  - name: forced-push
    tools: &shell [Bash, run_shell_command]
    require: |
      !args.command.replace('\\\n', ' ').matches(
        r'\bgit(\s+-\S+(\s+\S+)?)*\s+push(\s[^;&|\n]*)?\s["\x27]?(--force|--mirror|-[a-z]*f[a-z]*\b|\+\S)')
    message: Do not force a push. Make a new commit, or leave the push to the user.

  - name: wide-delete
    tools: *shell
    require: |
      !args.command.matches(
        r'\brm\s+([^;&|\n]*\s)?["\x27]?(/|~|\$HOME|\$\{HOME\}|\.\.|\.git)["\x27]?/?\*?["\x27]?(\s|[;&|)]|$)')
    message: Do not delete the root, the home folder, the folder above or the repository.

  - name: discarded-work
    tools: *shell
    require: |
      !args.command.matches(r'\bgit(\s+-\S+(\s+\S+)?)*\s+(' +
        r'reset\s[^;&|\n]*--hard|clean(\s[^;&|\n]*)?\s(--force|-[a-zA-Z]*f)|stash\s+clear|' +
        r'(checkout|restore)\s+(--\s+)?\.(\s|[;&|]|$))')
    otherwise: ask
    message: It throws away work that is not committed.

  - name: as-root
    tools: *shell
    require: |
      !args.command.matches(r'(^|[;&|(\n])\s*sudo\s')
    otherwise: ask
    message: It runs as root.

  - name: piped-download
    tools: *shell
    require: |
      !args.command.matches(r'\b(curl|wget)\s[^;\n]*\|\s*(sudo\s+)?(ba|z|da)?sh\b')
    otherwise: ask
    message: It runs a download that nobody has read.

  - name: release
    tools: *shell
    require: |
      !args.command.matches(r'\b((npm|pnpm|yarn|cargo|uv|poetry)\s+publish|twine\s+upload|gh\s+release\s+create)\b')
    otherwise: ask
    message: It publishes a release.

  # `context.files` has the files that the call names, relative to the project and with links followed.
  - name: outside-project
    tools: &writers [Write, Edit, MultiEdit, NotebookEdit, apply_patch, write_file, replace]
    # The agents keep their plans and their memory in the home folder.
    require: |
      context.files.all(file, !file.startsWith('../') ||
        file.matches(r'/\.(claude|gemini/tmp/[^/]+)/(projects/[^/]+/|[0-9a-f-]+/)?(plans|memory)/'))
    message: Write only inside the project.

  - name: agent-settings
    tools: *writers
    require: |
      !context.files.exists(file,
        file.matches(r'(^|/)(\.git/|\.codex/|\.(claude|gemini)/settings[^/]*$|\.mcp\.json$)'))
    otherwise: ask
    message: It changes git's own files, or the settings that hold this hook.

  - name: secrets
    tools: [Read, read_file]
    require: |
      !context.files.exists(file,
        file.matches(r'(^|/)(\.env(\.local|\.production)?|id_(rsa|ecdsa|ed25519)|\.aws/credentials|\.netrc)$'))
    otherwise: ask
    message: It shows the model a file of secrets.
