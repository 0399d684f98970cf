from gpurt.cli.main import main

raise SystemExit(main())
