//! Tests that need the test driver.

mod catches;
mod hostile;
mod refusals;
