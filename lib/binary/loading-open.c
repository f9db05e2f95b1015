/* The loader's opener threads, and their watchdog. */
#include <fcntl.h>
#include <poll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "binary/loading.h"

#define STUCK_PER_DEVICE_MAX 4 /* so that one dead mount cannot use up the openers */
#define WATCHDOG_NSEC (20 * NSEC_PER_MSEC)

#define VDSO "[vdso]"

/* Most opens take microseconds, so the timer is off again before the watchdog has to wake. */
static void set_watched(struct loader *loader, bool watched)
{
	struct itimerspec timer = { .it_value.tv_nsec = watched ? WATCHDOG_NSEC : 0 };

	if (watched != loader->is_watched)
		(void)timerfd_settime(loader->watchdog_fd, 0, &timer, NULL);
	loader->is_watched = watched;
}

void loading_queue_open(struct loader *loader, struct job *job)
{
	job->deadline = monotonic_nsec() + loader->timeout_nsec;
	TAILQ_INSERT_TAIL(&loader->to_open, job, link);
	pthread_cond_signal(&loader->wake_opener);
	set_watched(loader, true);
}

static bool device_is_dead(const struct loader *loader, const struct loader_request *request)
{
	unsigned stuck = 0;

	for (const struct opener *opener = loader->openers; opener < loader->openers + OPENERS_MAX;
	     opener++)
		stuck += opener->is_stuck && opener->major == request->major &&
			 opener->minor == request->minor;
	return stuck >= STUCK_PER_DEVICE_MAX;
}

/* Leaves the lock for the while, and works on a copy: the watchdog may take the job away. */
static void open_file(struct opener *opener, struct job *job)
{
	struct loader *loader = opener->loader;
	struct job *copy = job_new(&job->request);
	struct located file = { .fd = -1 };
	unsigned route = job->route;

	*opener = (struct opener){
		loader, job, monotonic_nsec(), job->request.major, job->request.minor, false
	};
	pthread_mutex_unlock(&loader->lock);

	bool found = copy && locate_file(&copy->request, loader->debug_home, &route, &file);
	bool is_lasting = found && located_is_lasting(&file, copy->request.lasting_mount);
	uint64_t fingerprint = is_lasting ? located_fingerprint(file.fd) : 0;

	if (copy)
		job_free(copy);
	pthread_mutex_lock(&loader->lock);
	job = TAKE_PTR(opener->job);
	opener->is_stuck = false;
	if (job && found) {
		job->route = route;
		if (is_lasting) {
			job->lasting = file;
			job->lasting.identity.fingerprint = fingerprint;
			job->lasting.fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 0);
		}
		loading_accept_file(loader, job, &file);
	} else if (job) {
		loading_give_up(loader, job, &loader->stats.not_found);
	}
	if (file.fd >= 0) {
		/* The last reference to a deleted file frees its blocks, which takes time. */
		pthread_mutex_unlock(&loader->lock);
		close(file.fd);
		pthread_mutex_lock(&loader->lock);
	}
}

static void open_vdso(struct loader *loader, struct job *job)
{
	/* A 32-bit process has another vDSO, and no address above 4 GiB. */
	bool may_be_ours = job->request.pid == 0 || job->request.start > UINT32_MAX;

	if (may_be_ours && job->route++ == 0)
		loading_accept_file(loader, job, &(struct located){ .fd = -1 });
	else
		loading_give_up(loader, job, &loader->stats.not_found);
}

static bool is_opening(const struct loader *loader)
{
	for (size_t i = 0; i < OPENERS_MAX; i++)
		if (loader->openers[i].job)
			return true;
	return !TAILQ_EMPTY(&loader->to_open);
}

static void *run_opener(void *userdata)
{
	struct opener *opener = userdata;
	struct loader *loader = opener->loader;

	pthread_mutex_lock(&loader->lock);
	while (!loader->is_stopping) {
		struct job *job = jobs_pop(&loader->to_open);

		if (!job)
			set_watched(loader, is_opening(loader));
		if (!job && loader->n_idle >= OPENERS_READY)
			break;
		if (!job) {
			loader->n_idle++;
			pthread_cond_wait(&loader->wake_opener, &loader->lock);
			loader->n_idle--;
		} else if (streq(job->request.path, VDSO)) {
			open_vdso(loader, job);
		} else if (device_is_dead(loader, &job->request)) {
			loading_give_up(loader, job, &loader->stats.timed_out);
		} else {
			open_file(opener, job);
		}
	}
	opener->loader = NULL;
	loading_leave(loader);
	return NULL;
}

int loading_start_opener(struct loader *loader)
{
	for (struct opener *opener = loader->openers; opener < loader->openers + OPENERS_MAX;
	     opener++) {
		pthread_t thread;

		if (opener->loader)
			continue;
		opener->loader = loader;

		int r = loading_start_thread(run_opener, opener, "pmud-open", &thread);

		if (r < 0) {
			opener->loader = NULL;
			return r;
		}
		loader->references++;
		return -pthread_detach(thread);
	}
	return -EAGAIN;
}

static void watch(struct loader *loader, uint64_t now)
{
	unsigned n_lively = 0;

	for (struct opener *opener = loader->openers; opener < loader->openers + OPENERS_MAX;
	     opener++) {
		if (opener->job && now - opener->since >= loader->timeout_nsec) {
			opener->is_stuck = true;
			loading_give_up(loader, TAKE_PTR(opener->job), &loader->stats.timed_out);
		}
		n_lively += opener->loader && !opener->is_stuck &&
			    (!opener->job || now - opener->since < WATCHDOG_NSEC);
	}
	if (n_lively < OPENERS_READY && loading_start_opener(loader) == 0)
		n_lively++;
	while (n_lively == 0 && !TAILQ_EMPTY(&loader->to_open) &&
	       now >= TAILQ_FIRST(&loader->to_open)->deadline)
		loading_give_up(loader, jobs_pop(&loader->to_open), &loader->stats.timed_out);
}

void *loading_run_watchdog(void *userdata)
{
	struct loader *loader = userdata;
	struct pollfd waits[] = { { loader->stop_fd, POLLIN, 0 },
				  { loader->watchdog_fd, POLLIN, 0 } };

	pthread_mutex_lock(&loader->lock);
	while (!loader->is_stopping) {
		watch(loader, monotonic_nsec());
		/* That clears the timer's expiry. */
		set_watched(loader, false);
		set_watched(loader, is_opening(loader));
		pthread_mutex_unlock(&loader->lock);
		poll(waits, ARRAY_SIZE(waits), -1);
		pthread_mutex_lock(&loader->lock);
	}
	pthread_mutex_unlock(&loader->lock);
	return NULL;
}
