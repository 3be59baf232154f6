//! PID 1 in every sandbox, and its wire protocol.
