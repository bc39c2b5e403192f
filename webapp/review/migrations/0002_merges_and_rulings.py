from django.db import migrations, models

import webapp.database


class Migration(migrations.Migration):
    dependencies = [
        ("review", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="annotation",
            name="is_overruled",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="label",
            name="former_keys",
            field=webapp.database.JsonText(db_default=[], default=list),
        ),
    ]
