"""Reading and comparing JSON."""
