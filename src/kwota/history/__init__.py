"""What happened: the rules that make records of stored objects, and the database that keeps them."""
