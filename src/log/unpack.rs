//! The events of a transaction, with compressed payloads opened.
