# Each needs onus on PATH.
- id: onus-gate
  name: onus gate
  description: Holds a report's findings against the repository
  entry: packaging/check gate
  language: script
  files: (^|/)(findings[^/]*|[^/]*_EUTHYNA_AUDIT_[^/]*)\.md$
- id: onus-history
  name: onus history
  description: Stops a commit that deletes a security fix, or puts back what one removed
  entry: packaging/check staged
  language: script
  pass_filenames: false
  always_run: true
- id: onus-replay
  name: onus replay
  description: Repeats the observations of an evidence bundle
  entry: packaging/check replay
  language: script
  files: (^|[/.])bundle\.json$
