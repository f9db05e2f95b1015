/* The binaries that the loader has in memory, and the threads that read new ones. */
#include "binary/debug-file.h"
#include "binary/helper.h"
#include "binary/loading.h"

#define PARSES_MAX 512 /* each holds a descriptor */
/* What is kept of binaries that nobody else holds. */
#define SPARE_BINARIES_MAX 512
#define SPARE_BYTES_MAX (64 * MIB)
#define EVICTIONS_AT_ONCE 8
#define SMALL_FILE_BYTES (8 * MIB)

/* Answers with a file's binary, unless a recording asks for another build. `binary` may be NULL. */
static void offer(struct loader *loader, struct job *job, struct binary *binary)
{
	const struct binary_info *info = binary ? binary_info(binary) : NULL;

	if (job->request.pid == 0 &&
	    (!info || info->flags ||
	     !build_id_matches(info->build_id, job->request.build_id ?: ""))) {
		loading_queue_open(loader, job);
		return;
	}
	if (binary) {
		binary_unref(job->answer);
		job->answer = binary_ref(binary);
	}
	loading_answer(loader, job);
}

/* ---- Binaries in memory ---- */

/* A few at a time, since each takes a pass over the table under the lock. */
static void evict_spare_binaries(struct loader *loader)
{
	for (int turn = 0; turn < EVICTIONS_AT_ONCE; turn++) {
		struct known *oldest = NULL;
		size_t count = 0, bytes = 0;

		HASHMAP_FOREACH(struct known, known, &loader->known) {
			if (!known->binary || !binary_is_unshared(known->binary))
				continue;
			count++;
			bytes += binary_size(known->binary);
			if (!oldest || known->used < oldest->used)
				oldest = known;
		}
		/* One is always kept, or a huge program would be read again at each start. */
		if (count <= 1 || (count <= SPARE_BINARIES_MAX && bytes <= SPARE_BYTES_MAX &&
				   loader->known.count < BINARIES_MAX))
			return;
		binary_unref(oldest->binary);
		hashmap_remove(&loader->known, oldest);
	}
}

static struct known *queue_parse(struct loader *loader, const struct known_key *key,
				 struct located *file)
{
	evict_spare_binaries(loader);

	struct parse *parse = loader->n_parses < PARSES_MAX ? malloc(sizeof(*parse)) : NULL;
	struct known *known = parse ? hashmap_ensure(&loader->known, key, NULL) : NULL;

	if (!known) {
		free(parse);
		return NULL;
	}
	*parse = (struct parse){ .key = *key, .file = *file };
	file->fd = -1;
	TAILQ_INIT(&parse->waiting);
	TAILQ_INSERT_TAIL(&loader->to_parse, parse, link);
	loader->n_parses++;
	known->parse = parse;
	pthread_cond_signal(&loader->wake_parser);
	return known;
}

void loading_accept_file(struct loader *loader, struct job *job, struct located *file)
{
	const char *path = job->request.path;
	struct known_key key = { hash_bytes(path, strlen(path)), file->identity };
	struct known *known = hashmap_find(&loader->known, &key) ?: queue_parse(loader, &key, file);

	if (!known) {
		loading_give_up(loader, job, &loader->stats.refused);
		return;
	}
	known->used = ++loader->uses;
	if (known->parse)
		TAILQ_INSERT_TAIL(&known->parse->waiting, job, link);
	else
		offer(loader, job, known->binary);
}

/* ---- Parser threads ---- */

/* Only a parse tells what to look for, so the few files that have a debug file take two. */
static bool add_debug_file(const struct loader *loader, const struct loader_request *request,
			   const struct located *file, struct tables *tables)
{
	char root[32];
	size_t size;
	const char *link = tables_get(tables, TABLE_DEBUG_LINK, 1, &size);
	struct debug_query query = {
		.root = request->pid != 0 ? root : request->symfs,
		.build_id = tables->header->flags ? "" : tables->header->build_id,
		.link = size > 0 ? link : NULL,
	};

	snprintf(root, sizeof(root), "/proc/%u/root", request->pid);

	CLEANUP(debug_files_deinit)
	struct debug_files found = debug_files_find(file->fd, &query, loader->timeout_nsec);
	struct tables richer;

	for (size_t i = 0; i < found.count; i++) {
		if (helper_parse(file->fd, found.fds[i], loader->stop_fd, &richer) < 0)
			continue;
		tables_deinit(tables);
		*tables = richer;
		return true;
	}
	return false;
}

static int read_tables(struct loader *loader, const struct loader_request *request,
		       const struct located *file, bool *from_cache, struct tables *ret)
{
	CLEANUP(tables_deinit) struct tables tables = { 0 };
	int r;

	*from_cache = cache_find(&loader->cache, &file->identity, &tables);
	if (!*from_cache && (r = helper_parse(file->fd, -1, loader->stop_fd, &tables)) < 0)
		return r;
	if (!tables.header->saw_debug_file && add_debug_file(loader, request, file, &tables))
		*from_cache = false;
	if (!*from_cache) {
		if (!located_is_unchanged(file))
			return -ESTALE;
		cache_store(&loader->cache, &file->identity, &tables);
	}
	*ret = tables;
	tables = (struct tables){ 0 };
	return 0;
}

/* Leaves the lock for the while. NULL after a failure that is not worth remembering. */
static struct binary *read_binary(struct loader *loader, struct parse *parse)
{
	CLEANUP(tables_deinit) struct tables tables = { 0 };
	const struct loader_request *request = &TAILQ_FIRST(&parse->waiting)->request;
	struct binary *binary = NULL;
	bool from_cache = false;
	int r;

	pthread_mutex_unlock(&loader->lock);
	if (parse->file.fd >= 0) {
		r = read_tables(loader, request, &parse->file, &from_cache, &tables);
	} else {
		parse->file.fd = locate_vdso();
		r = helper_parse(parse->file.fd, -1, loader->stop_fd, &tables);
	}
	closep(&parse->file.fd);
	if (r == 0)
		binary = binary_new(request->path, &tables);
	else if (r == -ENOEXEC)
		binary = binary_new_unread(request->path, NULL);
	pthread_mutex_lock(&loader->lock);

	if (r < 0)
		loader->stats.unparsable++;
	else if (from_cache)
		loader->stats.from_cache++;
	else
		loader->stats.parsed++;
	return binary;
}

static bool is_large(const struct parse *parse)
{
	return parse->file.identity.size > SMALL_FILE_BYTES;
}

/* The oldest that leaves a parser for small files, or NULL. */
static struct parse *next_parse(const struct loader *loader)
{
	struct parse *parse = TAILQ_FIRST(&loader->to_parse);

	while (parse && is_large(parse) && loader->n_large_parses == PARSERS - 1)
		parse = TAILQ_NEXT(parse, link);
	return parse;
}

void *loading_run_parser(void *userdata)
{
	struct loader *loader = userdata;

	pthread_mutex_lock(&loader->lock);
	while (!loader->is_stopping) {
		struct parse *parse = next_parse(loader);

		if (!parse) {
			pthread_cond_wait(&loader->wake_parser, &loader->lock);
			continue;
		}
		TAILQ_REMOVE(&loader->to_parse, parse, link);
		loader->n_large_parses += is_large(parse);

		struct binary *binary = read_binary(loader, parse);
		struct known *known = hashmap_find(&loader->known, &parse->key);

		known->binary = binary;
		known->parse = NULL;
		if (!binary)
			hashmap_remove(&loader->known, known);
		for (struct job *job; (job = jobs_pop(&parse->waiting));)
			offer(loader, job, binary);
		loader->n_parses--;
		loader->n_large_parses -= is_large(parse);
		free(parse);
	}
	pthread_mutex_unlock(&loader->lock);
	return NULL;
}
