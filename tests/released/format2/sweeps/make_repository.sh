#!/bin/sh
# Makes `repository`, with the same hashes every time. Its third change is 50% slower.
set -e
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_NAME=example GIT_AUTHOR_EMAIL=example@example.invalid GIT_AUTHOR_DATE=2026-01-01T00:00:00Z
export GIT_COMMITTER_NAME=example GIT_COMMITTER_EMAIL=example@example.invalid GIT_COMMITTER_DATE=2026-01-01T00:00:00Z
git init --quiet --initial-branch main --object-format sha1 repository
cd repository
printf 'command: python bench.py\nminimize: ms\n' > sweep.yaml
change=0
for ms in 10 10 10 15 15; do
    printf '# Change %s\nimport json, random\nprint(json.dumps({"ms": %s * random.uniform(0.999, 1.001)}))\n' $change $ms > bench.py
    git add .
    git commit --quiet --message "Change $change"
    change=$((change + 1))
done
git tag good HEAD~4
