// Keeping two panes on the same tissue. The pane that was touched last leads.

import { get, latestOnly } from "./api.js";
import { place, query } from "./geometry.js";

export class Link {
  /** Null leaves the panes free. */
  scene = null;

  constructor(left, right) {
    this.leader = left;
    this.other = (pane) => (pane === left ? right : left);
    for (const pane of [left, right]) {
      const container = pane.map.getContainer();
      for (const type of ["pointerdown", "wheel"]) {
        container.addEventListener(type, () => (this.leader = pane), { capture: true, passive: true });
      }
      container.addEventListener("pointermove", (event) => this.#point(pane, pane.map.mouseEventToLatLng(event)));
      container.addEventListener("pointerleave", () => this.#point(pane, null));
      pane.map.on("zoomanim", (target) => pane === this.leader && this.#follow(target, true));
      pane.map.on("move", () => pane === this.leader && this.catchUp());
      pane.map.on("zoomend", () => this.catchUp());
    }
  }

  catchUp() {
    if (!this.leader.isZooming) this.#follow(this.leader.view, false);
  }

  #follow(view, animate) {
    const follower = this.other(this.leader);
    if (!this.scene || follower.isZooming) return;
    if (follower.frame === this.leader.frame) moveTo(follower.map, view, animate);
    else this.#followThroughAlignment(this.leader, view, animate);
  }

  #followThroughAlignment = latestOnly(async (leader, { center, zoom }, animate) => {
    const [found, { map }] = [await this.#counterpart(leader, center), this.other(leader)];
    if (!found || leader !== this.leader) return;
    const wanted = zoom - Math.log2(found.scale);
    // The scale varies a little over a section, and following that would redraw the pane at every step.
    moveTo(map, { center: found.where, zoom: Math.abs(wanted - map.getZoom()) < 0.25 ? map.getZoom() : wanted }, animate);
  });

  #point = latestOnly(async (pane, where) => {
    const other = this.other(pane);
    if (!this.scene || !where) other.pointAt(null);
    else other.pointAt(other.frame === pane.frame ? where : (await this.#counterpart(pane, where))?.where);
  });

  async #counterpart(pane, where) {
    const { scene } = this;
    const found = scene && (await get(`${scene.url}/counterpart/${pane.frame}?${query(where)}`).catch(() => null));
    const isCurrent = scene === this.scene && pane.frame !== this.other(pane).frame;
    return found && isCurrent ? { where: place(found.xy), scale: found.scale } : null;
  }
}

function moveTo(map, { center, zoom }, animate) {
  if (Math.abs(zoom - map.getZoom()) > 1e-9) {
    map.setView(center, zoom, { animate });
    return;
  }
  const offset = map.latLngToContainerPoint(center).subtract(map.getSize().divideBy(2).round());
  if (offset.x || offset.y) map.panBy(offset, { animate: false });
}
