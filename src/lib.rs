//! The Logboom node.
