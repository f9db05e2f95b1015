#include "export/folded.h"

#include <inttypes.h>

#include "base/array.h"
#include "base/clock.h"

/* Hosts sample at different rates, so their counts do not add up. */
static uint64_t count_of(const struct query *query, const struct tally *tally)
{
	uint32_t per_usec = query->machines.time_unit == 1 ? NSEC_PER_USEC : 1;

	if (query->machines.time_unit == 0)
		return tally->samples;
	return add_saturating(tally->weight, per_usec / 2) / per_usec;
}

int folded_write(const struct query *query, const struct breakdown *breakdown, FILE *file,
		 struct error *err)
{
	CLEANUP(call_tree_deinit) struct call_tree tree;
	AUTO_FREE uint32_t *path = NULL;
	size_t capacity = 0;

	if (!call_tree_build(query, breakdown, TEXT_FOLDED, &tree))
		return error_oom(err);
	HASHMAP_FOREACH(const struct call_node, leaf, &tree.nodes) {
		const struct call_node *node = leaf;
		size_t depth = 0;

		if (leaf->self.samples == 0 || ferror(file))
			continue;
		for (; node->key.parent != 0;
		     node = hashmap_at(&tree.nodes, node->key.parent - 1)) {
			if (!ARRAY_RESERVE(path, capacity, depth + 1))
				return error_oom(err);
			path[depth++] = node->key.word;
		}
		fputs(call_tree_word(&tree, node), file);
		while (depth > 0) {
			fputc(';', file);
			fputs(pool_get(&tree.words, path[--depth], NULL), file);
		}
		fprintf(file, " %" PRIu64 "\n", count_of(query, &leaf->self));
	}
	return 0;
}
