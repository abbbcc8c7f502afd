"""What real text needs before and after the network: protected spans, glossary terms, capitals, checks."""
