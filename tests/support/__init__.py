"""What tests share: public data, local services and loopback servers."""
