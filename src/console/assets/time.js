// Times and days, as they are where the operator is.

const clockOffset = Number(document.body.dataset.now ?? Date.now()) - Date.now();

/** @type {(iso: string, withSeconds: boolean) => string} */
function localTime(iso, withSeconds) {
  const [time, now] = [new Date(iso), new Date()];
  const day = time.toDateString() === now.toDateString() ? {} : { month: "short", day: "numeric" };
  const year = time.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const second = withSeconds ? "2-digit" : undefined;
  return time.toLocaleString([], { ...day, year, hour: "2-digit", minute: "2-digit", second, hourCycle: "h23" });
}

/** @param {Document} page */
export function showLocalTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = localTime(time.dateTime, true);
  }
  for (const label of page.querySelectorAll("[data-at]")) label.prepend(localTime(label.dataset.at, false));
  countDown(page);
}

/** @param {Document} page */
export function countDown(page) {
  for (const badge of page.querySelectorAll("[data-until]")) {
    const left = Math.ceil((Date.parse(badge.dataset.until) - Date.now() - clockOffset) / 1000);
    const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
    const time = hours ? `${hours} h ${minutes} min` : `${minutes}:${String(left % 60).padStart(2, "0")}`;
    badge.textContent = left > 0 ? `${time} left` : "expired";
  }
  for (const text of page.querySelectorAll("[data-before]")) {
    text.hidden = Date.parse(text.dataset.before) <= Date.now() + clockOffset;
    text.nextElementSibling.hidden = !text.hidden;
  }
}

/** @type {(period: string) => string} */
function startOf(period) {
  const start = new Date(Date.now() + clockOffset);
  if (period === "this_week") start.setDate(start.getDate() - ((start.getDay() + 6) % 7));
  start.setHours(0, 0, 0, 0);
  return start.toISOString();
}

/** Keeps "today" the operator's own, after midnight and in a link from another time zone. */
export function followPeriod() {
  const address = new URL(location.href);
  const period = address.searchParams.get("period");
  if (!period || address.searchParams.get("period_start") === startOf(period)) return;
  address.searchParams.set("period_start", startOf(period));
  location.replace(address);
}

document.addEventListener("formdata", ({ formData }) => {
  if (formData.get("period")) formData.set("period_start", startOf(formData.get("period")));
});
