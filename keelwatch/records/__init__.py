"""What flows through Keelwatch: events as apps report them, and the records that get sealed."""
