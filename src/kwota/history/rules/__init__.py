"""From the versions of stored objects to records, and from records to totals. No I/O and no clock."""
