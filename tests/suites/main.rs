//! The end-to-end suites. `make test SUITE=name` runs the one in `name.rs`.

mod sandbox;
