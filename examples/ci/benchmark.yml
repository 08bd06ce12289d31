# A GitHub Actions workflow: copy it to .github/workflows/. It was checked with actionlint, and not run.
#
# Make `gate` the required check. A fork can also bring a workflow of its own, which no file can prevent:
# let the runners' group run only this workflow, and have all outside contributors' workflows wait for approval.
name: benchmark
# Unlike pull_request, this runs the default branch's copy of the file, which a fork cannot edit.
on: pull_request_target

permissions: {}

concurrency:
  group: benchmark-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  benchmark:
    # A fork's code must not run on your own machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.ref }}
          fetch-depth: 0
          submodules: recursive
          # With Git LFS, add `lfs: true`.
      - name: Merge the pull request into its base, as that is now
        env:
          PROPOSED: ${{ github.event.pull_request.head.sha }}
        run: |
          git -c user.name=benchmark -c user.email=benchmark@localhost merge --no-ff --no-edit "$PROPOSED"
          git submodule update --init --recursive
      - name: Compare the merge with that base
        run: >
          raysweep run benchmarks/sweep.py --git HEAD^1,HEAD --fail-if-slower
          --out "$RUNNER_TEMP/run" --format markdown > "$RUNNER_TEMP/comment.md"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: answer
          path: |
            ${{ runner.temp }}/comment.md
            ${{ runner.temp }}/run

  # A skipped job counts as a success, so this one always runs. It runs nothing of the pull request.
  gate:
    needs: benchmark
    if: always()
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - name: Fail unless the benchmark ran and passed
        env:
          RESULT: ${{ needs.benchmark.result }}
        run: |
          [ "$RESULT" != skipped ] || echo "::error::Review this fork's change, and open it from a branch here."
          [ "$RESULT" = success ]
      - uses: actions/download-artifact@v4
        if: ${{ !cancelled() && needs.benchmark.result != 'skipped' }}
        with:
          name: answer
      - name: Post the answer
        if: ${{ !cancelled() && needs.benchmark.result != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -s comment.md ] || echo "The benchmark gave no answer. Its log says why." > comment.md
          gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none
