-- Follows a page of a range that was read by rank; see edges.lua. Its own ARGV: the page's first and last rank.
-- Reply: {the outline, the name and score at each of those}.
return {outline(), memberAt(ARGV[9]), memberAt(ARGV[10])}
