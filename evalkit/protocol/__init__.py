"""The schemas, XML formats and credentials that the rating server and its clients share."""
