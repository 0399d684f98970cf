"""These tests need environments of their own. tox names their files, which overrides this."""

collect_ignore_glob = ["test_*.py"]
