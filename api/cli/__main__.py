"""`python -m evidence_ledger.api.cli`."""

from . import main

raise SystemExit(main())
