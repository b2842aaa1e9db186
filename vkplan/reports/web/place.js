// Where the reader is. All of it lies in the address, so that Back, a reload and a copied link come to the same view.

// Browsers refuse a page that rewrites its address at the rate of a key that is held down.
const ADDRESS_DELAY_MS = 100;

const addressOf = (fields) => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => isGiven(value)))}`;

class Place {
  #fields;
  #unwritten;
  #draw;

  // `draw` is told whether to bring what is chosen into view.
  follow(draw) {
    const read = () => {
      clearTimeout(this.#unwritten);
      this.#fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
      draw(true);
    };
    this.#draw = draw;
    addEventListener("popstate", read);
    read();
  }

  text(name) {
    return String(this.#fields[name] ?? "");
  }

  // The field as a place in a list, or null. An address may be of an earlier page of the same name.
  index(name, list) {
    const text = this.text(name);
    return /^\d+$/.test(text) && Number(text) < list.length ? Number(text) : null;
  }

  item(name, list) {
    return list[this.index(name, list)] ?? null;
  }

  // A step that Back undoes.
  go(changes, reveals = true) {
    const [here, there] = [addressOf(this.#fields), addressOf({ ...this.#fields, ...changes })];
    clearTimeout(this.#unwritten);
    if (location.hash !== here) history.replaceState(null, "", here);
    if (there !== here) history.pushState(null, "", there);
    Object.assign(this.#fields, changes);
    this.#draw(reveals);
  }

  // One of many small changes, which Back passes over.
  amend(changes, reveals = true) {
    Object.assign(this.#fields, changes);
    clearTimeout(this.#unwritten);
    this.#unwritten = setTimeout(() => history.replaceState(null, "", addressOf(this.#fields)), ADDRESS_DELAY_MS);
    this.#draw(reveals);
  }
}

const place = new Place();
