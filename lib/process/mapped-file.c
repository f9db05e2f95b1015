#include "process/mapped-file.h"

#include "base/clock.h"

#define RETRY_NSEC (30 * NSEC_PER_SEC)
#define SHARING_USEC (5 * USEC_PER_MSEC)
#define RECENT_MAX 65536
#define LOADING_MAX 4096
#define FAILED_MAX 65536

/* One way of asking for one file. */
struct attempt {
	uint64_t file;
	uint64_t process;
	uint64_t cgroup_hash;
};

struct loading_file {
	struct mapped_file *file;
	struct attempt attempt;
	struct held_key program; /* that asked; zero if unknown */
};

struct recent_file {
	struct recent_key {
		uint64_t device;
		uint64_t inode;
		uint64_t generation;
		uint64_t path_hash;
		uint64_t build_id_hash;
	} key;
	struct mapped_file *file;
};

struct mapped_file *mapped_file_ref(struct mapped_file *file)
{
	if (file)
		file->references++;
	return file;
}

void mapped_file_unref(struct mapped_file *file)
{
	if (!file || --file->references > 0)
		return;
	binary_unref(file->binary);
	free(file);
}

struct held_key mapped_file_key(const struct mapped_file *file)
{
	return held_key_make(file->major, file->minor, file->inode, file->path);
}

struct build_id_text build_id_format(const struct build_id *id)
{
	struct build_id_text hex = { "" };

	for (size_t i = 0; i < MIN(id->size, BUILD_ID_MAX); i++)
		snprintf(hex.text + 2 * i, 3, "%02x", id->bytes[i]);
	return hex;
}

void file_set_init(struct file_set *set, const struct file_source *source)
{
	*set = (struct file_set){
		.source = *source,
		.recent = hashmap_make(sizeof(struct recent_key), sizeof(struct recent_file),
				       RECENT_MAX),
		.loading = hashmap_make(sizeof(void *), sizeof(struct loading_file), LOADING_MAX),
		.failed = hashmap_make(sizeof(struct attempt), sizeof(struct attempt), FAILED_MAX),
	};
	held_files_init(&set->held, source->host_mount, source->familiar);
}

void file_set_end_sharing(struct file_set *set)
{
	HASHMAP_FOREACH(struct recent_file, recent, &set->recent)
		mapped_file_unref(recent->file);
	hashmap_deinit(&set->recent);
}

void file_set_deinit(struct file_set *set)
{
	file_set_end_sharing(set);
	HASHMAP_FOREACH(struct loading_file, loading, &set->loading)
		mapped_file_unref(loading->file);
	held_files_deinit(&set->held);
	hashmap_deinit(&set->failed);
	hashmap_deinit(&set->loading);
}

static struct mapped_file *file_new(struct file_set *set, const struct sideband_mmap *mmap,
				    int64_t mapped_usec)
{
	size_t path_size = strlen(mmap->path) + 1;
	struct mapped_file *file = malloc(sizeof(*file) + path_size);

	if (!file)
		return NULL;
	*file = (struct mapped_file){
		.references = 1,
		.serial = ++set->serial,
		.major = mmap->major,
		.minor = mmap->minor,
		.inode = mmap->inode,
		.generation = mmap->generation,
		.mapped_usec = mapped_usec,
		.build_id = mmap->build_id,
	};
	memcpy(file->path, mmap->path, path_size);
	return file;
}

struct mapped_file *file_set_get(struct file_set *set, const struct sideband_mmap *mmap,
				 int64_t mapped_usec)
{
	struct recent_key key = {
		.device = (uint64_t)mmap->major << 32 | mmap->minor,
		.inode = mmap->inode,
		.generation = mmap->generation,
		.path_hash = hash_bytes(mmap->path, strlen(mmap->path)),
		.build_id_hash = hash_bytes(mmap->build_id.bytes, mmap->build_id.size),
	};
	struct recent_file *recent = hashmap_ensure(&set->recent, &key, NULL);

	if (!recent || (recent->file && !streq(recent->file->path, mmap->path)))
		return file_new(set, mmap, mapped_usec);
	/* A round may take seconds, and a file written after its first mapping is refused. */
	if (recent->file && !recent->file->has_tables &&
	    mapped_usec > recent->file->mapped_usec + SHARING_USEC)
		mapped_file_unref(TAKE_PTR(recent->file));
	if (!recent->file)
		recent->file = file_new(set, mmap, mapped_usec);
	return mapped_file_ref(recent->file);
}

static void set_binary(struct mapped_file *file, struct binary *binary)
{
	binary_unref(file->binary);
	file->binary = binary;
	file->has_tables = binary && !(binary_info(binary)->flags & OBJECT_FILE_OFFSETS);
}

static struct loader_request request_by_inode(const struct mapped_file *file, uint32_t pid,
					      int64_t mapped_usec)
{
	return (struct loader_request){
		.path = file->path,
		.pid = pid,
		.major = file->major,
		.minor = file->minor,
		.inode = file->inode,
		.generation = file->generation,
		.mapped_usec = mapped_usec,
	};
}

static void load_recorded(struct file_set *set, struct mapped_file *file)
{
	const struct file_source *source = &set->source;

	if (file->build_id.size == 0)
		(void)source->build_id(source->userdata, file->path, &file->build_id);

	struct build_id_text id = build_id_format(&file->build_id);
	struct loader_request request = {
		.path = file->path,
		.build_id = id.text,
		.symfs = source->symfs,
	};

	if (file->build_id.size == 0 && file->inode != 0 && source->recorded_here &&
	    *source->recorded_here != 0)
		request = request_by_inode(file, getpid(), *source->recorded_here);
	struct binary *binary;

	if (loader_load(source->loader, &request, &binary) < 0)
		binary = binary_new_unread(file->path, id.text);
	set_binary(file, binary);
}

static void submit(struct file_set *set, struct mapped_file *file, const struct file_user *user,
		   const struct attempt *attempt)
{
	struct loader_request request = request_by_inode(file, user->pid, file->mapped_usec);
	struct loading_file *loading = hashmap_ensure(&set->loading, &file, NULL);

	if (!loading)
		return;
	request.start = user->start;
	request.end = user->end;
	request.parent = user->parent;
	request.cgroup = user->cgroup;
	request.lasting_mount = set->held.mount;
	if (loader_submit(set->source.loader, &request, (uintptr_t)file) < 0) {
		/* The file stays unloaded, so the next sample in it asks again. */
		hashmap_remove(&set->loading, loading);
		return;
	}
	mapped_file_ref(file)->loading = true;
	loading->attempt = *attempt;
	if (user->program)
		loading->program = *user->program;
}

static void load_live(struct file_set *set, struct mapped_file *file, const struct file_user *user)
{
	if (file->loading || file->has_tables)
		return;

	struct held_key key = mapped_file_key(file);
	struct binary *held = held_files_find(&set->held, &key, file->mapped_usec);

	if (held) {
		set_binary(file, binary_ref(held));
		return;
	}

	const char *cgroup = user->cgroup ?: "";
	struct attempt attempt = { file->serial, user->serial, hash_bytes(cgroup, strlen(cgroup)) };

	if (!hashmap_find(&set->failed, &attempt))
		submit(set, file, user, &attempt);
}

void file_set_load(struct file_set *set, struct mapped_file *file, const struct file_user *user)
{
	if (!set->source.build_id)
		load_live(set, file, user);
	else if (!file->binary)
		load_recorded(set, file);
}

static void remember_failure(struct file_set *set, const struct attempt *attempt)
{
	if (set->failed.count == FAILED_MAX)
		hashmap_deinit(&set->failed);
	if (set->failed.count == 0)
		set->failed_until = monotonic_nsec() + RETRY_NSEC;
	(void)hashmap_ensure(&set->failed, attempt, NULL);
}

static void hold_if_lasting(struct file_set *set, const struct loading_file *loading,
			    const struct located *lasting)
{
	const struct mapped_file *file = loading->file;
	struct held_key key = mapped_file_key(file);
	bool is_vdso = set->held.mount != 0 && streq(file->path, "[vdso]");

	if (file->has_tables && (lasting->fd >= 0 || is_vdso))
		held_files_add(&set->held, &key, file->binary, lasting);
	else if (lasting->fd >= 0)
		close(lasting->fd);
	else if (loading->program.inode != 0)
		held_files_note_restless(&set->held, &loading->program);
}

bool file_set_poll(struct file_set *set)
{
	struct loader_answer answer;
	bool any = false;

	if (set->failed.count > 0 && monotonic_nsec() > set->failed_until)
		hashmap_deinit(&set->failed);
	while (loader_take(set->source.loader, &answer)) {
		struct mapped_file *file = (struct mapped_file *)(uintptr_t)answer.cookie;
		struct loading_file *loading = hashmap_find(&set->loading, &file);

		set_binary(file, answer.binary);
		hold_if_lasting(set, loading, &answer.lasting);
		if (!file->has_tables)
			remember_failure(set, &loading->attempt);
		hashmap_remove(&set->loading, loading);
		file->loading = false;
		mapped_file_unref(file);
		any = true;
	}
	return any;
}
