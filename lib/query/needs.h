/* What a query tells a source that filters and sums before it hands blocks over. */
#pragma once

#include "query/query.h"

/* What a view needs unless it says otherwise, in the query's `needs`. */
struct scan_needs needs_of_selection(const struct selection *selection);

/* Those, completed for the scan that is about to start. */
struct scan_needs needs_of_scan(struct query *query);
