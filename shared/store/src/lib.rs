//! The DynamoDB table: definitions, state, leases and sealing.
