"""Support for the tests that run the programs in fixtures/."""
