//! Tilewright's criterion suites.
